#pragma once

#include <runtime/blueprint.hpp>
#include <runtime/kit/tokenizers.hpp>

#include "sources.h"

namespace text {

// A sample is a document, or a piece of a long one.
struct Piece {
  std::vector<int32_t> ids;
  std::string damage{};  // the error message, if the document is invalid
};

int64_t max_length_of(const rt::Options& options, const rt::Blueprint& model);

// Turns documents into samples. Any thread may use it.
class Encoder {
 public:
  Encoder(const rt::Options& options, const rt::Blueprint& model, const Sources& sources);

  std::vector<Piece> encode(const Batch& batch) const;
  // Returns a hash of all besides the files that decides the samples.
  uint64_t hash() const { return hash_; }

 private:
  std::string text_in(std::string_view line) const;
  // Returns nothing for a document that has only white space.
  rt::tokenizers::Ids tokenize(const Document& document, Format format,
                               rt::tokenizers::WordCache& cache) const;
  rt::tokenizers::Ids with_end(rt::tokenizers::Ids ids) const;

  std::string column_;
  int64_t max_length_, vocabulary_size_;
  std::optional<rt::tokenizers::Tokenizer> tokenizer_;  // Tokenized data needs none.
  std::optional<int64_t> end_id_;
  uint64_t hash_;
};

}  // namespace text
