#include <utility>

#include <runtime/kit/files.hpp>
#include <runtime/kit/files/file_types.hpp>

namespace rt::files {

bool is_metadata_file(const Path& path) {
  static const std::vector<std::string> suffixes = {
      ".md",    ".rst", ".txt",    ".pdf",      ".html",    ".json",    ".yaml", ".yml",
      ".toml",  ".ini", ".xml",    ".csv",      ".tsv",     ".log",     ".py",   ".sh",
      ".ipynb", ".fai", ".gzi",    ".idx",      ".md5",     ".crc",     ".lock", ".index",
      ".sha1",  "sums", ".sha256", "thumbs.db", "_success", ".markdown"};
  const std::string name = lower_case(path.filename().string());
  // LICENSE-MIT is a note, but license_plate_01.bmp is not.
  const bool is_bare = name.find_first_of(".0123456789") == std::string::npos;
  return has_suffix(path, suffixes) ||
         (is_bare && (name.starts_with("readme") || name.starts_with("licen")));
}

std::optional<std::string> describe_non_text(const InputFile& file) {
  using namespace std::string_view_literals;
  constexpr size_t kTarMagicAt = 257;
  static const std::vector<std::pair<std::string_view, const char*>> magics = {
      {"PAR1", "a Parquet file; convert it"},
      {"ARROW1", "an Arrow file; convert it"},
      {"\xFF\xFF\xFF\xFF", "an Arrow stream, as save_to_disk writes; convert it"},
      {"\x1F\x8B", "compressed with gzip; unpack it"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd; unpack it"},
      {"BZh", "compressed with bzip2; unpack it"},
      {"\xFD\x37zXZ", "compressed with xz; unpack it"},
      {"PK\3\4", "a zip archive or a spreadsheet; unpack or convert it"},
      {"\x89HDF", "an HDF5 file; convert it"},
      {"SQLite format", "an SQLite database; convert it"},
      {"\x89PNG", "a PNG image; name the file that lists the samples"},
      {"\xFF\xD8\xFF", "a JPEG image; name the file that lists the samples"},
      {"\xFF\xFE\0\0"sv, "text in UTF-32; save it as UTF-8"},
      {"\0\0\xFE\xFF"sv, "text in UTF-32; save it as UTF-8"},
      {"\xFF\xFE", "text in UTF-16; save it as UTF-8"},
      {"\xFE\xFF", "text in UTF-16; save it as UTF-8"},
      {"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"},
      {"<!DOCTYPE html", "a web page; download the file itself"},
      {"<!doctype html", "a web page; download the file itself"}};
  const std::string start = file.read(0, 512);
  for (const auto& [magic, format] : magics) {
    if (start.starts_with(magic)) return format;
  }
  if (start.find("ustar", kTarMagicAt) == kTarMagicAt && start.find('\0') < kTarMagicAt)
    return "a tar archive; unpack it, or end a shard's name in .tar";
  // Without a byte-order mark, every other byte of ASCII in UTF-16 is zero.
  if (start.size() >= 4 && (start[0] == 0) != (start[1] == 0) &&
      (start[0] == 0) == (start[2] == 0) && (start[1] == 0) == (start[3] == 0))
    return "text in UTF-16; save it as UTF-8";
  return std::nullopt;
}

}  // namespace rt::files
