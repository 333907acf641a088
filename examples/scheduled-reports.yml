# Copy to .github/workflows/. requirements.txt should pin savings-kit.
name: savings
on:
  pull_request:
  schedule:
    - cron: "0 6 * * *"
permissions:
  contents: read
  pull-requests: write
jobs:
  report:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt
      - uses: actions/cache/restore@v4 # carries the history from run to run
        with:
          path: reports
          key: savings-${{ github.run_id }}
          restore-keys: savings-
      # --allow-open passes a change that lacks only runs. One that is shown worse fails, and so does one with a doubt
      # or unknown costs. Without the flag, a change must be shown no worse.
      - run: savings-kit report --config reports.toml --gate --goal no-worse --allow-open --markdown > comment.md
      - if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        run: gh pr comment ${{ github.event.number }} --body-file comment.md
        env:
          GH_TOKEN: ${{ github.token }}
      - if: ${{ !cancelled() && github.event_name == 'schedule' }}
        uses: actions/cache/save@v4
        with:
          path: reports
          key: savings-${{ github.run_id }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: reports
          path: reports
