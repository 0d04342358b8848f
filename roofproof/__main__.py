from roofproof.cli import main

main()
