from spgnn_bench.cli.main import main

main()
