option(RUNTIME_DOWNLOADS "Read from the Hugging Face Hub, with libcurl and OpenSSL" ON)
option(RUNTIME_S3 "Read from and save to S3, with the AWS SDK for C++" ON)
set(libraries "")
set(unused hub/curl.cpp hub/digests.cpp s3/aws.cpp)

if(RUNTIME_DOWNLOADS)
  find_package(CURL 7.85)
  find_package(OpenSSL COMPONENTS Crypto)
  if(NOT CURL_FOUND OR NOT OPENSSL_FOUND)
    message(FATAL_ERROR "Downloads need libcurl 7.85 or later and OpenSSL. Install both, or "
      "configure with -DRUNTIME_DOWNLOADS=OFF to take Hugging Face models from the cache alone.")
  endif()
  list(APPEND libraries CURL::libcurl OpenSSL::Crypto)
  set(unused hub/no_network.cpp s3/aws.cpp)
endif()

if(RUNTIME_S3)
  find_package(AwsS3)
  if(NOT AwsS3_FOUND)
    message(FATAL_ERROR "s3:// paths need a recent AWS SDK for C++. Install aws-sdk-cpp from "
      "conda-forge, or configure with -DRUNTIME_S3=OFF.")
  endif()
  list(APPEND libraries AwsS3::AwsS3)
  list(TRANSFORM unused REPLACE s3/aws.cpp s3/no_aws.cpp)
endif()

runtime_add_layer(DEPENDS base config LIBRARIES ${libraries} APART s3/aws.cpp WITHOUT ${unused})
