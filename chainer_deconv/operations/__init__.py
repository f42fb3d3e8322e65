"""What a model computes, in our terms. Each kind of operation says in one place what shapes it
gives, which window of its inputs an output reads, and how it runs. Nothing here knows Chainer."""
