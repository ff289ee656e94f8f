"""Making a writer commit as its timer would, for tests and benchmarks that cannot wait for that."""

import gym_recorders as gr


def _thread_of(writer):
    if isinstance(writer, gr.DatasetWriter):
        return writer._blocks._part.thread
    return writer._group._recorder.destination.thread


def commit_now(writer):
    _thread_of(writer).commit()


def seconds_waited(recorder):
    return _thread_of(recorder).seconds_waited
