/*
 * fanout.h
 *		One read of a source, handed row by row to the sinks that stand at one bookmark.
 */
#ifndef RIVET_FANOUT_H
#define RIVET_FANOUT_H

#include "job/outlet.h"

/* `schema` is the source's description.  The deliveries' sinks are open. */
extern void fanout_read(Source *source, const RowSchema *schema, List *deliveries,
						const Bookmark *until);

/* A parallel worker's share of it; see SourceOps.read_part. */
extern void fanout_read_part(Source *source, const RowSchema *schema, List *deliveries, Crew *crew,
							 StringInfo task, StringInfo report);

#endif
