"""The commands, and the plots, videos and reports that they make. Only commands need click."""
