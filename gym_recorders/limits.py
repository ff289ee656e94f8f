"""What a dataset may claim. Readers refuse anything past these, so writers do too."""

MAX_NESTING = 32
MAX_COLUMNS = 4096
MAX_AXES = 16
MAX_ENVS = 2**20
MAX_ROWS = 2**40
MAX_CHUNK_BYTES = 2**28
MAX_SHARD_BYTES = 2**29
MAX_SHARD_CHUNKS = 2**16
MAX_METADATA_BYTES = 2**25
MAX_JSON_NESTING = 256
MAX_LABEL_BYTES = 2**16
MAX_EDIT_BYTES = 2**30
MAX_JOURNALS = 1000
# Gymnasium allocates the bounds of a Box in full, so the size of a space is a claim on memory.
MAX_SPACE_BYTES = 2**28

# Files of other formats may hold this much, and so many times their own size on top of it.
ANY_IMPORTED_BYTES = 2**28
MAX_IMPORTED_RATIO = 20_000
MAX_IMPORTED_ENTRY_BYTES = 2**27
MAX_IMPORTED_CHUNK_BYTES = 2**30
# Of a zip that another tool has compressed. Those members are held in memory.
MAX_DEFLATED_BYTES = 2**29
