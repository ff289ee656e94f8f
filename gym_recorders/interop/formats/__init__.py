"""The other formats. `<name>_in` has a `Reader`, and `<name>_out` a function `write`."""
