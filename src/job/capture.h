/*
 * capture.h
 *		The rounds of a cdc job.
 */
#ifndef RIVET_CAPTURE_H
#define RIVET_CAPTURE_H

#include "job/job.h"
#include "row/feed.h"

/* Lasts as long as the current memory context, and until then holds what the source lends it. */
extern Feed *capture_open(const Job *job);

/* Delivers the changes committed by now.  Call it outside a transaction. */
extern void capture_catch_up(Job *job, Feed *feed);

/* For FeedOps, in a transaction. */
extern List *capture_primary_bookmarks(List *tables);

#endif
