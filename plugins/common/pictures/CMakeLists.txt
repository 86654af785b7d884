runtime_add_optional_code(pictures NEEDED_TO "read or draw pictures"
  SOURCES pictures.cpp decode.cpp jpeg.cpp png.cpp webp.cpp resize.cpp
  LIBRARIES jpeg:jpeglib.h png16:png.h webp:webp/decode.h webpdemux:webp/demux.h
    exif:libexif/exif-data.h)
