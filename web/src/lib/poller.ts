const HIDDEN_INTERVAL_MS = 30_000;

const running = new Set<Poller>();

/** Runs a task at an interval, never twice at once. A wake during a run schedules another run, so none is lost. */
export class Poller {
  private timer?: ReturnType<typeof setTimeout>;
  private isBusy = false;
  private wasWoken = false;

  constructor(
    private readonly task: () => Promise<void>,
    private readonly intervalMs: number,
  ) {}

  /** Returns the function that stops it. */
  start(): () => void {
    running.add(this);
    this.wake();
    return () => running.delete(this);
  }

  wake(): void {
    this.wasWoken = true;
    if (!this.isBusy) void this.run();
  }

  private async run(): Promise<void> {
    clearTimeout(this.timer);
    if (!running.has(this)) return;
    this.isBusy = true;
    this.wasWoken = false;
    try {
      await this.task();
    } finally {
      this.isBusy = false;
      const delayMs = document.hidden ? HIDDEN_INTERVAL_MS : this.intervalMs;
      this.timer = setTimeout(() => this.run(), this.wasWoken ? 0 : delayMs);
    }
  }
}

export function wakePollers(): void {
  for (const poller of running) poller.wake();
}

addEventListener("online", wakePollers);
document.addEventListener("visibilitychange", () => document.hidden || wakePollers());
