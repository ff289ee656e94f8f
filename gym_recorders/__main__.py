"""`python -m gym_recorders`."""

from gym_recorders.cli.main import main

if __name__ == "__main__":
    main(prog_name="gym-recorders")
