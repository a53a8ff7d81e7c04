types: [sqlite]
command: ../streamhost-sqlite
