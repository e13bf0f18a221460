from neuropvs.cli import main

main()
