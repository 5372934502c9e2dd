/*
 * load_uris.h
 *		The "load" method for a source's own files, which it reads and never deletes.
 */
#ifndef RIVET_BIGQUERY_LOAD_URIS_H
#define RIVET_BIGQUERY_LOAD_URIS_H

#include "bigquery/load_commit.h"

/* Gives the load the files that the source's "uris" stand for, and notes their partitions. */
extern void load_uris_gather(Load *load, List *patterns);

#endif
