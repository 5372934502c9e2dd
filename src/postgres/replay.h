/*
 * replay.h
 *		From captured changes to the rows that a source selects.
 */
#ifndef RIVET_POSTGRES_REPLAY_H
#define RIVET_POSTGRES_REPLAY_H

#include "postgres/captured.h"
#include "postgres/selection.h"

typedef struct Replay Replay;

/* Raises an error if "where" cannot be judged from one row alone, the same way at any time. */
extern Expr *replay_condition(const Selection *selection);

/* `snapshot` sees every captured change. */
extern Replay *replay_begin(const Selection *selection, Snapshot snapshot, ReadRequest *request);
extern void replay_change(Replay *replay, const Change *change);

/* Returns the number of its last row. */
extern int64 replay_end(Replay *replay);

#endif
