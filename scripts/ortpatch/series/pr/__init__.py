"""`series pr`: a branch, its checks, and the text of a pull request. Nothing is pushed or sent."""
