/*
 * systems.h
 *		The systems that jobs can read and write.
 */
#ifndef RIVET_SYSTEMS_H
#define RIVET_SYSTEMS_H

#include "row/sink.h"

/* Both pick the system by the server's wrapper; no server means this database. */
extern Source *systems_define_source(const SourceSpec *spec, Config *config);
extern Sink *systems_define_sink(Server *server, Config *config);

/* Changes the defaults in a sink's definition to those of a continuous job. */
extern void systems_default_to_streaming(const Server *server, Config *config);

/* Gives up what was kept for a cdc job's changes, if this transaction commits. */
extern void systems_release_feed(const char *job);

/* Says what that costs this server while the job is paused, if anything. */
extern void systems_warn_feed_unread(const char *job);

#endif
