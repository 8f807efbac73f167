from dumpscope.cli import main

main()
