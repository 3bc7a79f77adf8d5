/** All that the app holds about one thread, and what a person can do to it. Threads share nothing. */

import { computed, type Signal, signal } from "@preact/signals";
import { api } from "../api";
import { ApiError, messageOf } from "../api/errors";
import type { LogEvent } from "../api/events";
import type { ModelWish, OnBusy, SharedThread, ThreadInfo } from "../api/resources";
import { retrying } from "../api/retry";
import { wakePollers } from "../lib/poller";
import { tabShelf } from "../lib/storage";
import { branchThrough, versionOf, versionsOf } from "../log/branches";
import { hasEnded, type Turn } from "../log/model";
import { may, own, server } from "./account";
import { Composition } from "./composition";
import { Feed } from "./feed";
import { isUnderWay, Outbox } from "./outbox";
import { profiles } from "./profiles";

export const OUTBOX = "outbox:";

export class Thread {
  readonly feed: Feed;
  readonly outbox: Outbox;
  readonly composition: Composition;
  /** A turn on the branch that is looked at. Without one, the newest branch is. */
  readonly chosenTurnId: Signal<string | undefined>;
  /** The turn of the last message that was sent from here. */
  readonly sentTurnId = signal<string>();
  readonly info = signal<ThreadInfo & Partial<SharedThread>>();
  readonly stopRefusal = signal<string>();
  /** The step that is open over the thread. */
  readonly chosenStep = signal<{ callId: string; stepId: string }>();
  readonly branch = computed(() => branchThrough(this.feed.log.value, this.chosenTurnId.value));
  readonly isBusy = computed(() => !!this.feed.activeTurn.value || this.outbox.messages.value.some(isUnderWay));
  readonly agent = computed(() => {
    const wanted = this.composition.agent.value ?? this.branch.value.turns.at(-1)?.opening?.agent ?? "default";
    const { agents } = server();
    return (agents.find(({ name }) => name === wanted) ?? agents[0])?.name;
  });
  /** Whether the next turn is a coding CLI's, which brings its own model. */
  readonly isWithCli = computed(() => server().agents.some(({ name, cli }) => cli && name === this.agent.value));
  /** The name of the profile that the thread's first turn fixed. */
  readonly lockedProfile = computed(
    () =>
      this.info.value?.profile ?? this.feed.log.value.turns.findLast((turn) => turn.opening?.profile)?.opening?.profile,
  );
  /** What the next turn gets if none is picked. A thread that began without a profile stays without one. */
  readonly defaultProfile = computed(() =>
    this.feed.log.value.turns.length ? undefined : profiles.value.find((profile) => profile.default),
  );
  /** The next turn's. There is none if it uses the server's own model, or if the locked one was removed. */
  readonly profile = computed(() => {
    const locked = this.lockedProfile.value;
    const named = profiles.value.find(({ name }) => name === (locked ?? this.composition.profile.value));
    return locked ? named : (named ?? this.defaultProfile.value);
  });
  /** The next turn's, where it is one that the profile lets a person pick. */
  readonly effort = computed(() => {
    const picked = this.composition.effort.value;
    const wanted = picked === undefined ? this.branch.value.turns.at(-1)?.opening?.effort : picked;
    return this.profile.value?.efforts.find((effort) => effort === wanted);
  });

  get isChat(): boolean {
    return !this.root && this.info.value?.thread_class !== "execution";
  }

  /** Whether a schedule started it. The server names such threads, and those of MCP clients otherwise. */
  get isRun(): boolean {
    return this.info.value?.thread_class === "execution" && this.id.startsWith("run_");
  }

  /** Whether this person can stop, decide, rename, share and delete here. */
  get isManageable(): boolean {
    return !this.owner && may("chat");
  }

  /** Whether this person can send, edit, regenerate and fork here. */
  get isWritable(): boolean {
    return this.isChat && this.isManageable && server().agents.length > 0;
  }

  get isErasable(): boolean {
    return this.isManageable || may("admin");
  }

  /** With an `owner`, it is another user's, and was shared to be read. With a `root`, it is a step's under that. */
  constructor(
    readonly id: string,
    readonly owner?: string,
    private readonly root?: Thread,
  ) {
    const name = owner ? `${id}@${encodeURIComponent(owner)}` : id;
    this.composition = new Composition(name);
    this.chosenTurnId = tabShelf.signal<string | undefined>(own(`branch:${name}`), undefined);
    this.feed = new Feed(this, {
      onEvents: (events) => this.matchEchoes(events),
      aroundCatchUp: (catchUp) => (owner ? this.whileShared(catchUp) : this.dropAdmittedAfter(catchUp)),
    });
    this.outbox = new Outbox(own(`${OUTBOX}${name}/`), {
      threadId: id,
      onAdmitted: wakePollers,
      stopTurn: (turnId) => this.stopTurn(turnId),
    });
  }

  threadOfStep(threadId: string): Thread {
    return new Thread(threadId, this.owner, this.root ?? this);
  }

  async loadInfo(): Promise<void> {
    this.info.value = await (this.owner ? this.findAmongShared() : api.thread(this.id));
  }

  send(onBusy?: OnBusy): void {
    const text = this.composition.text.value.trimEnd();
    const attachments = this.composition.attachments.value;
    const send = {
      text,
      agent: this.agent.value,
      ...this.modelWish(),
      on_busy: onBusy,
      attachments: attachments.length ? attachments.map(({ attachment_id }) => attachment_id) : undefined,
      parent_turn_id: this.parentForNext(),
    };
    this.outbox.send({ text, attachments, request: { send } });
    this.composition.clear();
    this.stopRefusal.value = undefined;
  }

  /** Answers the turn's message again, or an edit of it, on a new branch. The server cancels the turns that it replaces. */
  redo(turn: Turn, text?: string): void {
    this.outbox.send({
      text: text ?? turn.opening?.text ?? "",
      attachments: turn.opening?.attachments ?? [],
      request: {
        turnId: turn.id,
        redo: { text, ...this.modelWish() },
      },
    });
  }

  /** The turn and those that follow it on screen. */
  turnsFrom(turn: Turn): Turn[] {
    const { turns } = this.branch.value;
    return turns.slice(turns.findIndex(({ id }) => id === turn.id));
  }

  /** Stops the turn that works, or else the message that is about to become one. */
  stop(): void {
    const turn = this.feed.log.value.turns.find((each) => !each.stopping && !hasEnded(each));
    const message = this.outbox.messages.value.find((each) => isUnderWay(each) && !each.stopWanted);
    if (turn) void this.stopTurn(turn.id);
    else if (message) this.outbox.stop(message.key);
  }

  async stopTurn(turnId: string): Promise<void> {
    this.stopRefusal.value = undefined;
    try {
      await retrying(() => api.cancel(turnId));
    } catch (error) {
      this.stopRefusal.value = messageOf(error);
    }
    wakePollers();
  }

  async showVersion(turn: Turn, version: number): Promise<void> {
    const find = () => versionsOf(this.feed.log.value, turn).find((other) => versionOf(other) === version);
    await this.feed.loadOlder(() => find() !== undefined);
    this.chosenTurnId.value = find()?.id;
  }

  /** Loads until the branch has more to show. Pages that hold only other branches are passed over. */
  async showEarlier(): Promise<void> {
    const shown = () => this.branch.value.turns.reduce((sum, turn) => sum + 1 + turn.entries.length, 0);
    const before = shown();
    await this.feed.loadOlder(() => this.branch.value.isWhole || shown() > before);
  }

  /** A branch that was chosen before a reload may begin on an older page. */
  async findChosenTurn(): Promise<void> {
    const isLoaded = () => !this.chosenTurnId.value || this.feed.log.value.turnsById.has(this.chosenTurnId.value);
    await this.feed.loadOlder(isLoaded);
    if (!isLoaded()) this.chosenTurnId.value = undefined;
  }

  private async findAmongShared(): Promise<SharedThread> {
    const found = (await api.shared()).find(({ thread_id, owner }) => thread_id === this.id && owner === this.owner);
    if (!found) throw new ApiError(404, "not_found", "This chat is not shared with you.");
    return found;
  }

  /** Without a share, the server would let the operator read on by their right, and audit every poll. */
  private async whileShared(catchUp: () => Promise<void>): Promise<void> {
    if (may("operator")) await (this.root ?? this).loadInfo();
    await catchUp();
  }

  private modelWish(): ModelWish {
    const profile = this.lockedProfile.value ? undefined : this.composition.profile.value;
    return { profile, effort: this.effort.value };
  }

  /** Named only from another branch, and only once: a message that follows one still under way is its child. */
  private parentForNext(): string | undefined {
    const last = this.branch.value.turns.at(-1);
    const isNewest = last === branchThrough(this.feed.log.value).turns.at(-1);
    return isNewest || this.outbox.messages.value.some(isUnderWay) ? undefined : last?.id;
  }

  private matchEchoes(events: readonly LogEvent[]): void {
    for (const { type, data, turn_id } of events) {
      const isOurs = type === "user_message" && data.key && turn_id && this.outbox.echoed(data.key, turn_id);
      if (!isOurs) continue;
      this.chosenTurnId.value = undefined;
      this.sentTurnId.value = turn_id;
    }
  }

  /** What was admitted before a read is in the log, even if its echo is on an older page. */
  private async dropAdmittedAfter(catchUp: () => Promise<void>): Promise<void> {
    const admitted = this.outbox.messages.value.filter(({ state }) => state === "admitted");
    await catchUp();
    for (const { key } of admitted) this.outbox.discard(key);
  }
}
