from corral.main import main

main()
