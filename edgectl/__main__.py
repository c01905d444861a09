from edgectl.cli.main import main

main(prog_name="edgectl")
