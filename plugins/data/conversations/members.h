// Reads a sample of a tar shard, and finds its images and videos among the members.
#pragma once

#include "sources.h"

namespace conversations {

Record parse_member(const rt::shards::Entry& entry, ParseOptions parsing, Media& found);

}  // namespace conversations
