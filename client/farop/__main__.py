from farop.cli import main

main()
