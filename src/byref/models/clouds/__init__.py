"""Models on Amazon Bedrock and Google's Vertex AI: other addresses and credentials for known protocols."""
