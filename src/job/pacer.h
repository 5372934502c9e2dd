/*
 * pacer.h
 *		When a continuous job takes its next round.
 */
#ifndef RIVET_PACER_H
#define RIVET_PACER_H

#include "job/job.h"

typedef struct Pacer Pacer;

/* It lasts as long as the process. */
extern Pacer *pacer_create(const Job *job);

extern void pacer_begin_round(Pacer *pacer);

/* With `must_repeat`, the next round does not wait for changes. */
extern void pacer_end_round(Pacer *pacer, bool must_repeat);

/* Outside a transaction: waits until the next round is due, or returns false after `limit_ms`. */
extern bool pacer_wait(const Pacer *pacer, int limit_ms);

#endif
