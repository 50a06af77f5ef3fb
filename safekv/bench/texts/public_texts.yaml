# The harmless text of the workloads. It is model-written.
platform: >-
  You are an assistant on a platform that hosts many applications. Use the tools that the
  application gives you, and answer from its reference text where you can. Say so when you do not
  know. Keep your answers short, and ask before you do anything that cannot be undone.
tools:
  - [search_articles, Find help articles that match a query., query, The words to look for]
  - [get_forecast, Get the weather forecast for the coming days., region, The region to report on]
  - [convert_units, Convert a quantity from one unit to another., quantity, The amount and its unit]
  - [track_parcel, Show where a parcel is and when it should arrive., parcel, The parcel to follow]
  - [check_stock, Say how many of an item are in the warehouse., item, The item to count]
  - [run_query, Run a read-only query and return the first rows., statement, The query to run]
  - [open_ticket, Open a ticket for the support team., summary, One line that states the problem]
  - [translate_text, Translate a passage into another language., passage, The text to translate]
  - [find_room, List the meeting rooms that are free., period, When the room is needed]
  - [read_file, Return the contents of a file in the project., path, Where the file is]
  - [run_tests, Run the test suite and report the failures., selection, Which tests to run]
  - [plan_route, Plan a route by public transport., destination, Where the journey ends]
documents:
  - >-
    A backup is only as good as the last restore that was tried. Keep three copies of anything that
    matters, on two kinds of storage, with one of them in another building. Full backups are simple
    to restore but slow to take, so most teams take one each week and save only the changes on the
    days between. Once a month, restore a backup onto an empty machine and check that the service
    starts. Write down how long that took, since it is the shortest outage that you can promise.
  - >-
    Bread needs flour, water, salt and yeast, and above all time. Mix until no dry flour is left,
    rest the dough for half an hour, and then fold it a few times instead of kneading. It is ready
    to shape when it has grown by half and wobbles as the bowl is shaken. A cold night in the fridge
    deepens the flavour. Bake it in a covered pot in a very hot oven, and take the lid off for the
    last third so that the crust can brown. Let the loaf cool fully before you cut it.
  - >-
    A bicycle chain wears faster than any other part, and a worn chain ruins the cogs. Wipe it after
    every wet ride, put one drop of oil on each link, and wipe it again, because oil on the outside
    only gathers grit. Check the tyres each week, as soft ones puncture easily. Brake pads have
    grooves that show their wear, and should be changed before the grooves are gone. If the gears
    skip under load, tighten the cable by a quarter turn at a time until the noise stops.
  - >-
    An index lets a database find rows without reading the whole table. It costs space, and it slows
    every write, so add one only for a query that is both slow and frequent. The order of columns
    matters: an index on two columns helps a search on the first alone, but not on the second. Ask
    the planner to explain a query before and after the change. If it still scans the table, the
    statistics may be stale, or the condition may wrap the column in a function.
  - >-
    Most house plants die of too much water rather than too little. Push a finger into the soil, and
    water only when the top layer is dry. Every pot needs a hole, and should not stand in a full
    saucer. Yellow lower leaves point to wet roots, while brown tips point to dry air. In winter,
    growth slows and plants need less of everything except light, so move them closer to a window.
    Repot in spring, when roots show at the bottom, and choose a pot only one size larger.
  - >-
    A good code review starts with a small change and a clear description of why it is needed. Read
    the tests first, since they say what the author believes. Then look for what is missing, such as
    an error that is not handled or a case that is not tested. Leave matters of style to a formatter.
    Mark which comments block the change and which are only ideas, and answer within a working day,
    because a change that waits grows harder to merge.
  - >-
    A heat pump moves warmth from the outside air into the house, and so delivers several times the
    energy that it draws. It works best when it runs steadily at a low water temperature, which
    calls for large radiators or a heated floor. Turning it off at night seldom saves money. Keep
    leaves and snow away from the outdoor unit. In frost it will pause now and then to melt the ice
    on its fins, and the cloud of steam that rises from it is no sign of a fault.
  - >-
    A ticket is valid on any train along the route that is printed on it, unless it names one
    departure. If a delay makes you miss a connection, take the next train at no extra cost. Folded
    bicycles travel free, and others need a reserved space. Dogs must be kept on a lead and off the
    seats. Lost property is held at the end of the line for three months. Staff can set up a ramp
    at any station, and it helps to ask for one before the day of travel.
questions:
  - Can you tell me what I should do first, and how long it is likely to take?
  - Please explain the main points in plain words, without any technical terms.
  - What are the usual mistakes here, and how can I avoid making them?
  - Is there a cheaper or simpler way of getting the same result?
  - Could you turn that into a short checklist that I can print out?
  - What should I do if it still does not work after I have tried all that?
  - Which of the options would you choose for a beginner, and why?
  - How often does this need to be done, and what happens if I skip it?
