from cds_tui.cli import main

main(prog_name="cds")
