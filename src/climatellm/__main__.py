from climatellm.cli import run

run()
