option(RUNTIME_DOWNLOADS "Download models from Hugging Face, with libcurl and OpenSSL" ON)
if(NOT RUNTIME_DOWNLOADS)
  runtime_add_layer(DEPENDS config formats telemetry WITHOUT curl.cpp digests.cpp)
  return()
endif()

find_package(CURL 7.85)
find_package(OpenSSL COMPONENTS Crypto)
if(NOT CURL_FOUND OR NOT OPENSSL_FOUND)
  message(FATAL_ERROR "Downloads need libcurl 7.85 or later and OpenSSL. Install both, or configure "
    "with -DRUNTIME_DOWNLOADS=OFF to take Hugging Face models from the cache alone.")
endif()
runtime_add_layer(DEPENDS config formats telemetry LIBRARIES CURL::libcurl OpenSSL::Crypto
  WITHOUT no_network.cpp)
