# Tests every change. A push to main deploys staging; "Run workflow" deploys the environment that you choose.
# Give each GitHub environment (staging, production) the variables AWS_ROLE_ARN and AWS_REGION.
# The role trusts GitHub's OIDC provider, so no AWS access key is stored.
name: Deploy webhook-inbox

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      environment:
        description: An environment of samconfig.toml
        type: choice
        options: [staging, production]

permissions:
  contents: read

defaults:
  run:
    working-directory: .

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: make setup
      - run: .venv/bin/inbox check
      - run: make test

  deploy:
    if: github.event_name != 'pull_request'
    needs: test
    runs-on: ubuntu-latest
    environment: ${{ inputs.environment || 'staging' }}
    concurrency: webhook-inbox-${{ inputs.environment || 'staging' }}
    permissions:
      contents: read
      id-token: write
    env:
      TARGET: ${{ inputs.environment || 'staging' }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pipx install aws-sam-cli
      - run: sam build
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      - run: sam deploy --config-env "$TARGET" --no-confirm-changeset
      - run: .venv/bin/inbox doctor --config-env "$TARGET"
