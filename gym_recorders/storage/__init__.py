"""Format 1: names, the commit record, shards, codecs and stores."""
