"""This package has what stages are made with: the `Image`, the `@stage` declaration, and the work that many share."""
