# Defines AwsS3::AwsS3. The SDK's own package needs the development files of a dozen more libraries.
# Releases without this header ignore AWS_ENDPOINT_URL.
find_path(AwsS3_INCLUDE_DIR aws/core/config/EndpointResolver.h)
set(found "")
foreach(name aws-cpp-sdk-s3 aws-cpp-sdk-core aws-crt-cpp aws-c-common)
  find_library(AwsS3_${name} ${name})
  list(APPEND found AwsS3_${name})
endforeach()
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(AwsS3 REQUIRED_VARS AwsS3_INCLUDE_DIR ${found})

if(AwsS3_FOUND AND NOT TARGET AwsS3::AwsS3)
  add_library(AwsS3::AwsS3 INTERFACE IMPORTED GLOBAL)
  target_include_directories(AwsS3::AwsS3 INTERFACE ${AwsS3_INCLUDE_DIR})
  foreach(library ${found})
    target_link_libraries(AwsS3::AwsS3 INTERFACE ${${library}})
  endforeach()
endif()
