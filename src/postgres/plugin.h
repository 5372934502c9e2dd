/*
 * plugin.h
 *		Our output plugin, which sets changes aside in the process that decodes them.
 */
#ifndef RIVET_POSTGRES_PLUGIN_H
#define RIVET_POSTGRES_PLUGIN_H

#include "utils/hsearch.h"

#include "postgres/captured.h"

/* Where the plugin puts one round's changes. */
typedef struct Intake
{
	int64 bytes;

	/* The xids that were decoded though `before` could not see them: their commits may not show
	 * yet. */
	const Visibility *before;
	List *recent;

	/* Private. */
	MemoryContext context;
	MemoryContext scratch;
	HTAB *by_leaf;
	List *tables;
} Intake;

/* `tables` is a list of Captured. */
extern Intake *plugin_create_intake(List *tables);

/* The plugin refuses to start, or to be given changes, without an intake. */
extern void plugin_use_intake(Intake *intake);

#endif
