from benchmarks.survey.run import main

main()
