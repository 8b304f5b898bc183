"""The four pipeline stages. Each builds one artifact from a spec and its parent artifacts."""
