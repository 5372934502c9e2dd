/*
 * restart.h
 *		Going back to the last commit when a read loses its partitions or its snapshot.
 */
#ifndef RIVET_SPANNER_RESTART_H
#define RIVET_SPANNER_RESTART_H

#include "spanner/selection.h"

/* Calls `read`.  If that fails in a way that another try would not, asks the runner for one. */
extern void spanner_read_or_restart(SpannerSource *source, ReadRequest *request,
									void (*read)(const SpannerSource *, ReadRequest *));

#endif
