version: "2"
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nolintlint, unconvert, usestdlibvars, wastedassign]
  settings:
    errorlint:
      # io.Reader promises to return io.EOF itself.
      comparison: false
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
