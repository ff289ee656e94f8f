"""Making a writer commit as its timer would, for tests and benchmarks that cannot wait for that."""

import gym_recorders as gr


def commit_now(writer):
    if isinstance(writer, gr.DatasetWriter):
        writer._appender.part.commit()
    else:
        writer._group._writer.part.commit()


def seconds_waited(recorder):
    return recorder._group._writer.seconds_waited
