"""Where a dataset's files are: a local folder or an object store."""
