name: Publish the leaderboard
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
concurrency:
  group: pages
jobs:
  build:
    # Off until the repository's owner decides to host a board.
    if: vars.HOST_LEADERBOARD == 'true' && github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    timeout-minutes: 300
    # It holds the judge's key. Limit it to the main branch, so that no pull request can use it.
    environment: judge
    permissions:
      contents: write
    env:
      JUDGE: ${{ vars.LEADERBOARD_JUDGE }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install .
      - uses: actions/cache@v5
        with:
          path: ~/.cache/huggingface/braintrace/boards
          key: board-${{ github.run_id }}
          restore-keys: board-
      # They have a branch of their own, which no pull request to main can change.
      - name: Fetch the board's verdicts
        if: env.JUDGE
        run: |
          branch=$(git ls-remote --heads origin board-verdicts)
          if [ -n "$branch" ]; then
            git fetch --depth 1 origin board-verdicts
            git worktree add --detach "$RUNNER_TEMP/verdicts" FETCH_HEAD
          else
            git worktree add --detach "$RUNNER_TEMP/verdicts"
            git -C "$RUNNER_TEMP/verdicts" switch --orphan board-verdicts
          fi
      - name: Build the site
        timeout-minutes: 280
        env:
          BRAINTRACE_JUDGE_KEY: ${{ secrets.BRAINTRACE_JUDGE_KEY }}
          JUDGE_FLAGS: ${{ vars.LEADERBOARD_JUDGE_FLAGS }}
        run: |
          judging=()
          if [ -n "$JUDGE" ]; then
            read -ra flags <<< "$JUDGE_FLAGS"
            judging=(--judge "$JUDGE" --verdicts "$RUNNER_TEMP/verdicts" "${flags[@]}")
          fi
          braintrace leaderboard submissions --out site --skip-rejected "${judging[@]}" \
            --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" || {
            [ $? -eq 3 ] && [ -f site/index.html ] || exit 1
            echo "::warning::Some verdicts are pending. Run this workflow again."
          }
      - name: Keep the verdicts that were paid for
        if: always() && env.JUDGE
        run: |
          cd "$RUNNER_TEMP/verdicts"
          git add --all
          if ! git diff --cached --quiet; then
            git -c user.name=leaderboard -c user.email= commit --message "Judge $GITHUB_SHA"
            git push origin HEAD:refs/heads/board-verdicts
          fi
      # As actions/upload-pages-artifact does, whose version 4 still runs on Node 20.
      - run: tar --dereference --directory site -cf "$RUNNER_TEMP/artifact.tar" .
      - uses: actions/upload-artifact@v7
        with:
          name: github-pages
          path: ${{ runner.temp }}/artifact.tar
          retention-days: 1
  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
