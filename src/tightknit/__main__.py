"""`python -m tightknit`, for where the `tightknit` command is not on the path."""

from tightknit.cli import main

if __name__ == "__main__":
    main()
