/*
 * digest.h
 *		Counting and summing rows of this database, as format/checksum.h has a service do it.
 */
#ifndef RIVET_POSTGRES_DIGEST_H
#define RIVET_POSTGRES_DIGEST_H

#include "format/checksum.h"
#include "postgres/selection.h"

/* Both lock what they read. */
extern Side *digest_source_side(const Selection *selection);
extern Side *digest_target_side(RangeVar *table);

/* Like their namesakes in format/checksum.h, in the active snapshot. */
extern void digest_tally(const Probe *probe, Tally *tallies);
extern List *digest_sample(const Probe *probe, int64 step, int limit);

#endif
