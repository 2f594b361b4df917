from helpers.served import rewriter, voiced  # noqa: F401
