"""Usage: read_wandb.py FILE.wandb. Prints the records that `wandb sync` would send, as JSON.

The file is a LevelDB log after a header of 7 bytes. Only the services environment can run this.
"""

import json
import struct
import sys
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from wandb.proto.wandb_internal_pb2 import Record

BLOCK_BYTES, HEADER_BYTES, WHOLE, LAST = 32768, 7, 1, 4

contents, at, pieces, records = Path(sys.argv[1]).read_bytes(), HEADER_BYTES, b"", []
while at < len(contents):
    if -at % BLOCK_BYTES < HEADER_BYTES:
        at += -at % BLOCK_BYTES
    _, length, kind = struct.unpack_from("<IHB", contents, at)
    at += HEADER_BYTES + length
    pieces += contents[at - length : at]
    if kind in (WHOLE, LAST):
        records.append(MessageToDict(Record.FromString(pieces), preserving_proto_field_name=True))
        pieces = b""
json.dump(records, sys.stdout)
