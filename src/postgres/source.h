/*
 * source.h
 *		Reading a table, view or query of this database.
 */
#ifndef RIVET_POSTGRES_SOURCE_H
#define RIVET_POSTGRES_SOURCE_H

#include "row/source.h"

extern Source *postgres_source_define(const SourceSpec *spec, Config *config);

#endif
