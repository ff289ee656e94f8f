"""The `gym-recorders` command."""

import click

from gym_recorders.cli import (
    checking_commands,
    editing_commands,
    lerobot_command,
    viewing_commands,
    writing_commands,
)
from gym_recorders.cli.terminal import Group


@click.group(
    "gym-recorders",
    Group,
    commands=[
        writing_commands.record,
        viewing_commands.info,
        checking_commands.verify,
        checking_commands.replay,
        viewing_commands.view,
        viewing_commands.plot,
        viewing_commands.video,
        viewing_commands.report,
        editing_commands.label,
        editing_commands.trim,
        editing_commands.delete,
        editing_commands.restore,
        writing_commands.copy,
        writing_commands.import_,
        writing_commands.export,
        lerobot_command.lerobot_train,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="gym-recorders")
def main() -> None:
    """Record, see, check and curate datasets of Gymnasium episodes.

    A dataset is a folder, a zip, or a URL such as s3://bucket/run.zarr.

    \b
    Examples:
      gym-recorders record CartPole-v1 run.zarr --envs 2 --steps 100 --render
      gym-recorders info run.zarr
      gym-recorders verify run.zarr
      gym-recorders replay run.zarr
      gym-recorders view run.zarr --episodes 0 -o episode.rrd
      gym-recorders plot run.zarr -o returns.png
      gym-recorders video run.zarr --episode 0 -o episode.mp4
      gym-recorders report run.zarr -o report.html
      gym-recorders label run.zarr --episodes 0 success=true
      gym-recorders trim run.zarr --episodes 0 --start 2
      gym-recorders delete run.zarr --episodes 1
      gym-recorders restore run.zarr --all
      gym-recorders copy run.zarr good.zarr --complete --min-return 10
      gym-recorders export good.zarr good.hdf5 --format robomimic
      gym-recorders import good.hdf5 again.zarr
    """  # noqa: D301 (click needs the \b itself)
