/*
 * spool.h
 *		A copy of one read, from which secondary sinks are served after the primaries have
 *committed.
 *
 * So a secondary sink can fail or stall in a transaction of its own, and the source is still read
 * once.  The copy is only a short cut: a sink that it cannot serve exactly reads for itself.
 */
#ifndef RIVET_SPOOL_H
#define RIVET_SPOOL_H

#include "job/outlet.h"

typedef struct Spool Spool;

/* It lasts as long as the current memory context, through commits and aborts. */
extern Spool *spool_create(Source *source);

/* What fills it: to be read along with the sinks that stand at `from`. */
extern Delivery *spool_delivery(Spool *spool, const RowSchema *schema, const Bookmark *from);

/* A source that yields the copy, if that is all that the route would get from the real one. */
extern Source *spool_source_for(Spool *spool, const Route *route);

extern bool spool_is_source(const Source *source);

#endif
