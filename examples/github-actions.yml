# A job for a project that has softib's source in the submodule softib/. It needs no privileged container.
name: RDMA tests
on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - name: Install softib
        run: |
          sudo apt-get update
          sudo apt-get install --yes ibverbs-providers rdmacm-utils
          cargo install --locked --path softib
      - run: softib doctor
      - run: softib run --require-traffic --log softib.log -- ./ping.sh
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: softib-log
          path: softib.log
