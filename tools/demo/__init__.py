"""Train the toy model in models/demo.gguf. See docs/demo-model.md."""
