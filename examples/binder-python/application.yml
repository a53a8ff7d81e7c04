streamhost:
  default-binder: sqlite
  sqlite.binder.path: messages.db
