from webapp.cli import cli

cli(prog_name="gymdeck")
